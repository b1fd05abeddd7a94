"""``python -m ddde``, which is also what torchrun starts."""

import sys

from ddde.cli.main import main

sys.exit(main())
