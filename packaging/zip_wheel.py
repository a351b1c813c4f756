"""Writes the files under the working directory, and a RECORD of them, to the wheel that is named."""

import csv
import sys
from base64 import urlsafe_b64encode
from hashlib import sha256
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZipFile

files = sorted(path for path in Path().rglob("*") if path.is_file())
record = next(Path().glob("*.dist-info")) / "RECORD"

with record.open("w", newline="") as text:
    rows = csv.writer(text, lineterminator="\n")
    for path in files:
        digest = urlsafe_b64encode(sha256(path.read_bytes()).digest()).rstrip(b"=").decode()
        rows.writerow([path, f"sha256={digest}", path.stat().st_size])
    rows.writerow([record, "", ""])

with ZipFile(sys.argv[1], "w", ZIP_DEFLATED, strict_timestamps=False) as wheel:
    for path in [*files, record]:
        wheel.write(path)
