package main

import (
	"bytes"
	"fmt"

	"github.com/tidwall/wal"
)

// A log of changes, one in each entry.
type store struct{ *wal.Log }

func open(path string) store {
	log, err := wal.Open(path, nil)
	must(err)
	return store{log}
}

func (log store) get(key []byte) []byte {
	last, err := log.LastIndex()
	must(err)
	for index := last; index > 0; index-- {
		entry, err := log.Read(index)
		must(err)
		if name, value, _ := bytes.Cut(entry, []byte(" ")); bytes.Equal(name, key) {
			return value
		}
	}
	return nil
}

func (log store) write(changes []change) error {
	last, err := log.LastIndex()
	must(err)
	return log.Write(last+1, fmt.Appendf(nil, "%s %s", changes[0].key, changes[0].value))
}

func (log store) compact() error { return nil }
