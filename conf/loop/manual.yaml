# The step runs op by op in a Python loop: a host round trip per operation.
mode: manual
whole: false
unroll: 1
donate: false
xla: default
