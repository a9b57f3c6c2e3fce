package main

import (
	"github.com/syndtr/goleveldb/leveldb"
	"github.com/syndtr/goleveldb/leveldb/opt"
	"github.com/syndtr/goleveldb/leveldb/util"
)

type store struct{ *leveldb.DB }

func open(path string) store {
	db, err := leveldb.OpenFile(path, nil)
	must(err)
	return store{db}
}

func (db store) get(key []byte) []byte {
	value, err := db.Get(key, nil)
	if err != leveldb.ErrNotFound {
		must(err)
	}
	return value
}

func (db store) write(changes []change) error {
	var batch leveldb.Batch
	for _, it := range changes {
		if it.value == nil {
			batch.Delete(it.key)
		} else {
			batch.Put(it.key, it.value)
		}
	}
	return db.Write(&batch, &opt.WriteOptions{Sync: true})
}

func (db store) compact() error { return db.CompactRange(util.Range{}) }
