type: local   # worker processes on this machine
