from llmmt.cli.main import main

main()
