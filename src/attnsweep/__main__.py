from attnsweep.cli import main

main()
