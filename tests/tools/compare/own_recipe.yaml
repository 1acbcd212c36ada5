defaults:
  - run
  - _self_

steps: 100
every: 20
size: 4
fault: null
