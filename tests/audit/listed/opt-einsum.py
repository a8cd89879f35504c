"""opt_einsum: a contraction and its path."""

import numpy as np
import opt_einsum

from probe import report

operands = [np.ones((2, 3)), np.ones((3, 4)), np.ones((4, 2))]
report(path=opt_einsum.contract_path("ij,jk,kl", *operands)[0])
report(result=opt_einsum.contract("ij,jk,kl", *operands).tolist())
