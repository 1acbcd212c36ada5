defaults:
  - run
  - _self_

# An .npz, a u_nk table (.parquet, .csv), a GROMACS or AMBER folder, or a WHAM metadata file.
input: null  # harmonic oscillators
temperature: null  # in K, if the input does not give it
units: kT  # of tables and plots; or kJ/mol, kcal/mol
decorrelate: false  # drop each state's equilibration, and thin it to independent samples
bootstrap: 0  # replicates
convergence: 10  # parts of the data, forward and backward; 0 for none

solver: newton  # or adaptive
precision: float64  # the only one that is accurate enough
tolerance: 1.0e-9  # on the gradient, as a fraction of each state's samples
steps: 500  # iterations, at most
every: 1  # iterations between checks for convergence

umbrella:  # period, bins and range take one value, or one for each coordinate
  units: kcal/mol  # of the spring constants; GROMACS has kJ/mol
  dimensions: null  # 1 or 2, if the file leaves it open
  period: 0  # 360 for an angle in degrees
  bins: 50  # of the profile
  range: null  # [low, high]; by default one period, or all the samples
