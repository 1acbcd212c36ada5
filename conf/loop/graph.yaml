# A scan whose chunk is captured as one CUDA graph. On a CPU it is a scan.
mode: graph
whole: false
unroll: 1
donate: false
xla: default
