"""``python -m pylayers`` is the ``pylayers`` command."""

import sys

from ._command import main

sys.exit(main())
