from ctxsnip.cli.main import main

main(prog_name="ctxsnip")
