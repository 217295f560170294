package encoding

import (
	"encoding/binary"
	"errors"
	"math"

	"github.com/apache/arrow-go/v18/arrow"
)

var errDelta = errors.New("a delta-encoded page is malformed")

// delta reads DELTA_BINARY_PACKED integers: a header with the first value, then blocks that each
// hold a smallest difference, a bit width for each miniblock, and the bit-packed miniblocks.
type delta struct {
	data                     []byte // what follows the current miniblock
	miniblocks, perMiniblock int
	unread                   int // differences after the current miniblock
	firstPending             bool
	last, smallest           uint64
	widths                   []byte // of the block's remaining miniblocks

	packed           []byte
	bit, width, left int
}

func newDelta(data []byte) (delta, error) {
	if len(data) == 0 { // a page of nulls
		return delta{}, nil
	}
	var header [3]int
	for i := range header {
		v, n := binary.Uvarint(data)
		if n <= 0 || v > math.MaxInt32 {
			return delta{}, errDelta
		}
		header[i], data = int(v), data[n:]
	}
	perBlock, miniblocks, count := header[0], header[1], header[2]
	first, n := binary.Varint(data)
	if n <= 0 || perBlock == 0 || miniblocks == 0 || perBlock%(8*miniblocks) != 0 {
		return delta{}, errDelta
	}
	return delta{
		data: data[n:], miniblocks: miniblocks, perMiniblock: perBlock / miniblocks,
		unread: max(count-1, 0), firstPending: count > 0, last: uint64(first),
	}, nil
}

func (d *delta) nextMiniblock() error {
	if d.unread == 0 {
		return errShort
	}
	if len(d.widths) == 0 {
		smallest, n := binary.Varint(d.data)
		if n <= 0 || n+d.miniblocks > len(d.data) {
			return errShort
		}
		d.smallest, d.widths, d.data = uint64(smallest), d.data[n:n+d.miniblocks], d.data[n+d.miniblocks:]
	}
	d.width, d.widths = int(d.widths[0]), d.widths[1:]
	d.left = min(d.perMiniblock, d.unread)
	if d.width > 64 || d.left*d.width > 8*len(d.data) {
		return errDelta
	}
	d.unread -= d.left
	d.packed, d.bit = d.data, 0
	d.data = d.data[min(d.perMiniblock/8*d.width, len(d.data)):]
	return nil
}

// rest returns the bytes after the last integer. It works on a copy of the decoder.
func (d delta) rest() ([]byte, error) {
	for d.unread > 0 {
		if err := d.nextMiniblock(); err != nil {
			return nil, err
		}
	}
	return d.data, nil
}

func readDeltas[T uint32 | uint64](d *delta, dst []T) error {
	if d.firstPending && len(dst) > 0 {
		dst[0], dst, d.firstPending = T(d.last), dst[1:], false
	}
	for len(dst) > 0 {
		if d.left == 0 {
			if err := d.nextMiniblock(); err != nil {
				return err
			}
		}
		run := dst[:min(d.left, len(dst))]
		if d.width <= 57 {
			unpack(run, d.packed, d.bit, d.width)
		} else {
			for i := range run {
				var low, high [1]uint64
				unpack(low[:], d.packed, d.bit+i*d.width, 32)
				unpack(high[:], d.packed, d.bit+i*d.width+32, d.width-32)
				run[i] = T(high[0]<<32 | low[0])
			}
		}
		last, smallest := T(d.last), T(d.smallest)
		for i, difference := range run {
			last += smallest + difference
			run[i] = last
		}
		d.last, d.left, d.bit, dst = uint64(last), d.left-len(run), d.bit+len(run)*d.width, dst[len(run):]
	}
	return nil
}

type deltaIntegers[T uint32 | uint64] struct{ delta }

func (d *deltaIntegers[T]) Read(dst []byte) error { return readDeltas(&d.delta, arrow.GetData[T](dst)) }
