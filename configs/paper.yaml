# The paper's protocol: LGP with its defaults, at each image's native size.
attack: lgp
resize: none
