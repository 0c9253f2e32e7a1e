from malsight.parallel.batching import split_into_growing_batches


def test_batches_of_small_items_grow_up_to_a_limit():
    batches = list(split_into_growing_batches(range(5000), lambda _: 1000))
    assert [item for batch in batches for item in batch] == list(range(5000))
    assert [len(batch) for batch in batches[:8]] == [1] * 8
    assert max(map(len, batches)) == 128


def test_large_items_after_small_ones_each_get_a_task():
    sizes = [1000] * 2000 + [200 << 20] * 50 + [20 << 20] * 30
    batches = list(split_into_growing_batches(sizes, lambda size: size))
    assert [size for batch in batches for size in batch] == sizes
    assert batches[-60:] == [[200 << 20]] * 50 + [[20 << 20] * 3] * 10
