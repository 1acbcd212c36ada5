defaults:
  - run
  - _self_

# An .npz, a table (.parquet, .csv), a WHAM metadata file, or an engine's output.
input: null  # harmonic oscillators
files: null  # only those that a pattern picks, such as prod.xvg
skip: 0  # time to drop from the start of each run, in the files' unit
leave_out: null  # states, by number
ends: null  # [FIRST,LAST], by λ or else by number; by default the whole path
legs: null  # [A,B] gives A - B. Each is a folder or a pattern
segments: null  # of each leg, solved apart and added, such as [coul,vdw]
repeats: null  # of each, solved apart and averaged, such as rep*
correction: 0  # added to the total, in `units`
temperature: null  # in K, if the input does not give it
units: kT  # of tables and plots; or kJ/mol, kcal/mol
decorrelate: true  # cut equilibration and allow for correlation; false takes samples as given
entropy: false  # split the free energy into enthalpy and entropy
bootstrap: 0  # replicates
convergence: 10  # parts of the data, forward and backward; 0 for none

solver: newton  # or adaptive
precision: float64  # the only one that is accurate enough
tolerance: 1.0e-9  # on the gradient, as a fraction of each state's samples
steps: 500  # iterations, at most
every: 1  # iterations between checks for convergence

umbrella:  # column, degrees, period, bins and range take a value for each coordinate
  units: null  # of the springs: kJ/mol for GROMACS's and PLUMED's files, and else kcal/mol
  factor: 1  # on each spring; 2 for AMBER's and CHARMM's
  column: null  # by name, or by number with the time as 1; by default, the one that was biased
  degrees: null  # true if x is in degrees and k per rad²; by default, as GROMACS's files say
  dimensions: null  # 1 or 2, if the file leaves it open
  period: 0  # 360 for an angle in degrees; 0 for none, or as the files declare
  bins: 50  # of the profile
  range: null  # [low, high]; by default one period, or all the samples

lammps:
  units: null  # real, metal or lj
  state: v_param  # the column of λ
  steps: null  # each compute's change in λ, such as {FEPup:0.1,FEPdown:-0.1}
