"""``python -m pylayers`` is the ``pylayers`` command."""

import sys

from ._files.command import main

sys.exit(main())
