from tests.chaos.running import main

main()
