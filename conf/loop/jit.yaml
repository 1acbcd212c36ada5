# The jitted step runs in a Python loop: a host round trip per step.
mode: jit
whole: false
unroll: 1
donate: false
xla: default
