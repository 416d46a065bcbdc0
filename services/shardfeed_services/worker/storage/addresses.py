"""Where an array lies in memory. Rows are copied by address, whatever holds them."""

from shardfeed.arrays import Array


def address_of(array: Array) -> int:
    address: int = array.__array_interface__["data"][0]
    return address
