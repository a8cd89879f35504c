"""gmpy2: its context, and its generator, which starts from a fixed seed."""

import gmpy2

from probe import report

report(draw=gmpy2.mpz_urandomb(gmpy2.random_state(), 64), root=gmpy2.sqrt(2), context=gmpy2.get_context())
