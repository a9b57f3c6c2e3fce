import lmdb
import pytest

LOSES = pytest.mark.xfail(reason="MDB_NOSYNC loses the last transactions", strict=True)


@pytest.mark.parametrize("sync", [True, pytest.param(False, marks=LOSES)])
def test_commits_survive(crash, sync):
    def work(folder, history):
        with lmdb.open(str(folder), sync=sync) as db:
            for n in range(30):
                key, value = b"k%d" % (n % 20), b"v%d" % n * 40
                with history.write(key, value), db.begin(write=True) as transaction:
                    transaction.put(key, value)

    def read(folder):
        with lmdb.open(str(folder)) as db, db.begin() as transaction:
            return dict(transaction.cursor())

    # A power cut while LMDB creates its file can leave one that does not open.
    crash.test(work, read, crash={"during_setup": False})
