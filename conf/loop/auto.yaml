# Race the other loops on this device, and take the fastest. The choice is remembered.
mode: auto
whole: false
donate: false
budget: 180  # seconds that the race may take, at most
