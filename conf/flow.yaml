defaults:
  - run
  - training
  - _self_

# A sampler's root, file or folder; a text table; an .npz; or a list of chains' files.
input: null  # a curved density in two dimensions
params: null  # as in [a,b]; by default, all that were sampled
priors: null  # as in {a:[0,1],b:{mean:0,std:2}}; by default, from the chain's own files
prior: null  # its chain or its saved flow; or nested, or declared; by default, whichever serves
weight: null  # the column, if it has an unusual name
log_weight: null  # the column, if it holds logarithms of the weights
burn_in: auto  # or a fraction of each chain, or a number of rows; stuck chains then stay
test_chains: []  # numbers of chains to score, and not to fit
skip_chains: []  # numbers of chains to leave out
temperature: null  # from which the chain is cooled; by default, from its own files
clusters: auto  # or how many, or the column of your own labels

ensemble: 5  # flows for each cluster
layers: 4  # in each flow
width: null  # hidden units; by default 32, or 4 for each parameter
bins: null  # of the splines; by default 0, for affine layers, but 8 in one dimension
grow: true  # try a larger model, if held-out rows are unlike its samples
bounds: truncate  # the densities at a bound that the posterior touches; probit sends it to infinity

steps: 5000
every: 50  # steps between validations
patience: 4  # validations without progress before training stops
batch_size: 128
lr: 0.01
weight_decay: 0.05
