import sys

from asyncflow.worker.process import WorkerProcess

WorkerProcess(*map(int, sys.argv[1:])).serve()
