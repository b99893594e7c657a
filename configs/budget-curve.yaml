# Strength against distortion. Undefended detectors differ only at budgets as small as these.
attack: lgp-fast
budget: ["psnr:50", "psnr:55", "psnr:60"]
