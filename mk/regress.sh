#!/bin/sh
# Usage: regress.sh PGSRC OUT [TEST...]
#
# Installs a built PostgreSQL source tree under OUT, and writes OUT/postgres-regress.yaml: a
# scenario that runs the tree's regression tests, by default all of its schedule, on those binaries.
set -eu

fail() { echo "make regress: $*" >&2; exit 2; }
quoted() { printf "'%s'" "$(printf %s "$1" | sed "s/'/''/g")"; }

[ -n "$1" ] || fail "name a built PostgreSQL source tree: make regress PGSRC=DIR"
[ -f "$1/src/test/regress/parallel_schedule" ] || fail "$1 is not a PostgreSQL source tree"
[ -x "$1/src/backend/postgres" ] || fail "$1 is not built; run ./configure && make in it"
mkdir -p "$2"
tree=$(realpath "$1") out=$(realpath "$2")
suite=$tree/src/test/regress
shift 2
[ $# -gt 0 ] || set -- $(sed -n 's/^test: *//p' "$suite/parallel_schedule")
for test; do
    [ -f "$suite/sql/$test.sql" ] ||
        fail "there is no $suite/sql/$test.sql (before version 15, make check generates some tests)"
done

# PostgreSQL's makefiles skip generating headers when they take themselves for a sub-make.
unset MAKEFLAGS MAKELEVEL MFLAGS
rm -rf "$out/install"
for part in . contrib/amcheck; do
    make -C "$tree/$part" install DESTDIR="$out/install" > "$out/install.log" 2>&1 ||
        fail "make install failed in $tree/$part; see $out/install.log"
done
initdb=$(find "$out/install" -name initdb -type f)

# The tests find their data and their C functions at the tree's own paths.
{
    echo "description: PostgreSQL's regression tests, then a crash, then the same dump."
    echo "extends: postgres-sql"
    echo "target:"
    echo "  postgres:"
    printf '    bindir: %s\n' "$(quoted "${initdb%/*}")"
    echo "    settings: {datestyle: 'Postgres, MDY', timezone: America/Los_Angeles}"
    echo "volumes:"
    printf '  %s: {fs: posix, fsync_saves_name: true, size: 2GiB}\n' data wal
    echo "timeouts: {start: 20m, op: 10m, check: 20m}"
    echo "env:"
    printf '  %s: %s\n' PG_ABS_SRCDIR "$(quoted "$suite")" PG_LIBDIR "$(quoted "$suite")" \
        PG_ABS_BUILDDIR /tmp PG_DLSUFFIX .so
    echo "guest:"
    echo "  memory: 1GiB"
    echo "  files:"
    for path in "$suite/data" "$suite"/*.so; do
        [ ! -e "$path" ] || printf '    %s: %s\n' "$(quoted "$path")" "$(quoted "$path")"
    done
    echo "workload:"
    echo "  sql:"
    echo "    files:"
    echo "      - prelude.sql"
    for test; do printf '      - %s\n' "$(quoted "$suite/sql/$test.sql")"; done
} > "$out/postgres-regress.yaml"
# As pg_regress would, make the folder to which some tests copy tables.
printf '%s\n' '\! mkdir -p /tmp/results' > "$out/prelude.sql"
