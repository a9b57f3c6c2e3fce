package main

import badger "github.com/dgraph-io/badger/v4"

type store struct{ *badger.DB }

func open(path string) store {
	options := badger.DefaultOptions(path).WithSyncWrites(true)
	// Small files, since the defaults map gigabytes.
	db, err := badger.Open(options.WithMemTableSize(8 << 20).WithValueLogFileSize(4 << 20))
	must(err)
	return store{db}
}

func (db store) get(key []byte) (value []byte) {
	must(db.View(func(transaction *badger.Txn) error {
		item, err := transaction.Get(key)
		if err == nil {
			value, err = item.ValueCopy(nil)
		} else if err == badger.ErrKeyNotFound {
			return nil
		}
		return err
	}))
	return
}

func (db store) write(changes []change) error {
	return db.Update(func(transaction *badger.Txn) (err error) {
		for _, it := range changes {
			if it.value == nil {
				err = transaction.Delete(it.key)
			} else if err == nil {
				err = transaction.Set(it.key, it.value)
			}
		}
		return
	})
}

func (db store) compact() error { return db.Flatten(1) }
