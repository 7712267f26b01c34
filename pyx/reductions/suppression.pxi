# Non-maximum suppression. A box is its lower corner followed by its upper one.


cdef inline real area_of(const real[:, ::1] boxes, Py_ssize_t i) noexcept nogil:
    return (boxes[i, 2] - boxes[i, 0]) * (boxes[i, 3] - boxes[i, 1])


cdef inline bint overlaps(const real[:, ::1] boxes, Py_ssize_t i, Py_ssize_t j, real threshold) noexcept nogil:
    """Whether the intersection over the union is above `threshold`."""
    cdef real height = min(boxes[i, 2], boxes[j, 2]) - max(boxes[i, 0], boxes[j, 0])
    cdef real width = min(boxes[i, 3], boxes[j, 3]) - max(boxes[i, 1], boxes[j, 1])
    if not (height > ZERO and width > ZERO):
        return False
    return height * width / (area_of(boxes, i) + area_of(boxes, j) - height * width) > threshold


def suppress(const real[:, ::1] boxes not None, real threshold, Py_ssize_t[::1] kept not None):
    """Go through the boxes in order, and keep each that overlaps none kept before. Return how many were kept."""
    cdef Py_ssize_t count = 0, i, j
    require(boxes.shape[1] == 4)
    with nogil:
        for i in range(boxes.shape[0]):
            if count == kept.shape[0]:
                break
            for j in range(count):
                if overlaps(boxes, i, kept[j], threshold):
                    break
            else:
                kept[count] = i
                count += 1
    return count
