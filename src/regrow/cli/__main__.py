"""`python -m regrow.cli`"""

import sys

from regrow.cli import main

sys.exit(main())
