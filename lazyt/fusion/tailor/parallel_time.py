def in_parallel_blocks(node, shapes, target):
    return None
