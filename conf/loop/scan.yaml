# A chunk of steps is one compiled program: Python runs once a chunk.
mode: scan  # as chosen by loop=
whole: false  # true: the whole run is one program, and reports only when it ends
unroll: 1  # steps in each iteration of the scan
donate: false  # true: update the state in place, to save memory
xla: default  # compiler options: no_ynn_conv on a CPU; unrolled_graph or concurrent on a GPU
