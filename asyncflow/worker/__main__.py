import sys

from asyncflow.worker.life import Life

Life(*map(int, sys.argv[1:])).serve()
