description: An archive_command of plain cp reports success before its copy is on disk.
extends: postgres-archive.yaml
target: {postgres: {settings: {archive_command: cp %p /archive/%f}}}
expect: corrupt
