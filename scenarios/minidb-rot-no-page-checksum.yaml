description: Pages are used whatever their checksums say, which only bit rot shows.
extends: minidb-rot.yaml
target: {minidb: {bug: no-page-checksum}}
expect: violation
