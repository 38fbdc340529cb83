import sys

from easyrec_stream.cli import main

sys.exit(main())
