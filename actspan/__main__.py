from actspan.cli import main

main()
