import sys

from ppl_models.cli.commands import main

sys.exit(main())
