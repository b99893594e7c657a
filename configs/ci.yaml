# For `lgp-robust gate`: a quick attack, under a budget at which detectors still differ.
attack: {name: lgp-fast, steps: 6}
budget: "psnr:60"
limit: 50
progress: false
