import numpy as np

from actspan import storage
from actspan.datasets.cache import SampleCache
from actspan.datasets.dataset import Dataset


def stored_bytes(folder):
    return sum(file.stat().st_size for file in folder.glob("samples-*/*"))


def test_the_cache_spares_the_store_and_distrusts_itself(packed, s3, tmp_path, monkeypatch):
    for file in packed.iterdir():
        storage.write(f"{s3}/{file.name}", file.read_bytes())
    monkeypatch.setenv("ACTSPAN_CACHE_DIR", str(tmp_path))
    dataset = Dataset(s3)
    expected = dataset.read(3).streams["maps"]
    (file,) = tmp_path.glob("samples-*/*")
    file.write_bytes(file.read_bytes()[::-1])
    np.testing.assert_array_equal(dataset.read(3).streams["maps"], expected)
    storage.remove(s3)
    np.testing.assert_array_equal(dataset.read(3).streams["maps"], expected)


def test_the_limit_holds_and_other_data_makes_room(tmp_path):
    (tmp_path / "mine").write_text("not the cache's")
    for fingerprint in ("first", "second"):
        caches = [SampleCache(tmp_path, 1000, fingerprint, 3000) for _ in range(2)]
        for row in range(10):
            caches[row % 2].put(row, bytes(300))
        assert (stored_bytes(tmp_path), len(caches[1].get(0)), caches[0].get(9)) == (900, 300, b"")
    assert (tmp_path / "mine").exists()
