"""Print a file's sentences. Usage: python -m tutti.samples.transcribe_file [URL] [FILE]"""

import sys
from importlib.resources import files

import tutti

url = sys.argv[1] if len(sys.argv) > 1 else "ws://127.0.0.1:8000"
path = sys.argv[2] if len(sys.argv) > 2 else str(files("tutti.samples") / "hello.wav")

for final in tutti.sync.transcribe(path, url):
    print(f"{final.start:5.1f}  {final.text}")
