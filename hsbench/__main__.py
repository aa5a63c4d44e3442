from hsbench.cli import main

main()
