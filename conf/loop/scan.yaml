# A chunk of steps is one compiled program: a host round trip per chunk.
mode: scan  # as chosen by loop=
whole: false  # true: the whole run is one program, and reports only when it ends
unroll: 1  # steps in each iteration of the scan
