package filewrite

import "github.com/lanceflow/lanceflow/lanceio/internal/filewrite/page"

// valueBuffer gathers the values of a page.
type valueBuffer struct {
	format *page.Format
	count  int
	data   vector[byte]
	// lent stands in for data while the page is one stretch of the current batch. If the page is
	// written before the batch is over, that stretch is never copied.
	lent    []byte
	offsets vector[int]
	// itemValid has a byte per item for each layer of fixed-size lists, up to the last null item.
	itemValid []vector[byte]
}

func newValueBuffer(a *arena, format *page.Format) valueBuffer {
	b := valueBuffer{format: format, data: vector[byte]{arena: a}, offsets: vector[int]{arena: a}}
	for range format.Dims {
		b.itemValid = append(b.itemValid, vector[byte]{arena: a})
	}
	return b
}

func (b *valueBuffer) dataLen() int { return len(b.lent) + len(b.data.items) }

func (b *valueBuffer) size() int { return b.dataLen() + b.offsets.size() }

func (b *valueBuffer) held() int {
	held := b.data.held() + b.offsets.held()
	for i := range b.itemValid {
		held += b.itemValid[i].held()
	}
	return held
}

// own copies what was lent.
func (b *valueBuffer) own() {
	if len(b.lent) > 0 {
		copy(b.data.extend(len(b.lent)), b.lent)
	}
	b.lent = nil
}

func (b *valueBuffer) extend(n int) []byte {
	b.own()
	return b.data.extend(n)
}

func (b *valueBuffer) appendData(data []byte) {
	if b.dataLen() == 0 {
		b.lent = data
	} else {
		copy(b.extend(len(data)), data)
	}
}

// extendOffsets returns room for the ends of n more values.
func (b *valueBuffer) extendOffsets(n int) []int {
	if len(b.offsets.items) == 0 {
		b.offsets.fill(1, 0)
	}
	return b.offsets.extend(n)
}

// appendBlanks holds the place of n nulls.
func (b *valueBuffer) appendBlanks(n int) {
	if b.format.Variable() {
		ends := b.extendOffsets(n)
		for i := range ends {
			ends[i] = b.dataLen()
		}
	} else {
		clear(b.extend(n * b.format.Width))
	}
	b.count += n
}

func (b *valueBuffer) values() page.Values {
	v := page.Values{Format: b.format, Len: b.count, Data: b.data.items, Offsets: b.offsets.items}
	if len(b.lent) > 0 {
		v.Data = b.lent
	}
	if b.format.Variable() && b.count == 0 {
		v.Offsets = []int{0}
	}
	for depth := range b.itemValid {
		valid := &b.itemValid[depth]
		if len(valid.items) > 0 {
			valid.fillTo(b.count*b.format.Items(depth+1), 1)
		}
		v.ItemValid = append(v.ItemValid, valid.items)
	}
	return v
}

func (b *valueBuffer) release() {
	b.count, b.lent = 0, nil
	b.data.release()
	b.offsets.release()
	for i := range b.itemValid {
		b.itemValid[i].release()
	}
}
