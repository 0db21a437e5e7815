from pathlib import Path

Path("/etc/motd").write_text("The job was here.")
