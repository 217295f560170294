package thrift

import "github.com/apache/arrow-go/v18/arrow"

// Kind is the family of a logical type.
type Kind int

// The kinds, numbered as the members of the LogicalType union.
const (
	None Kind = iota
	String
	Map
	List
	Enum
	Decimal
	Date
	Time
	Timestamp
	Interval
	Integer
	Null
	JSON
	BSON
	UUID
	Float16
	// Other is any later addition, such as geometry. Its values are read as they are stored.
	Other
)

// Logical is the meaning of an element, from its logical type or else its converted type.
type Logical struct {
	Kind             Kind
	Precision, Scale int            // Decimal
	Unit             arrow.TimeUnit // Time, Timestamp; seconds stand for an unknown unit
	UTC              bool           // Timestamp
	Bits             int            // Integer
	Unsigned         bool           // Integer
}

var convertedTypes = [...]Logical{
	{Kind: String}, {Kind: Map}, {Kind: Map}, {Kind: List}, {Kind: Enum}, {Kind: Decimal}, {Kind: Date},
	{Kind: Time, Unit: arrow.Millisecond}, {Kind: Time, Unit: arrow.Microsecond},
	{Kind: Timestamp, Unit: arrow.Millisecond, UTC: true}, {Kind: Timestamp, Unit: arrow.Microsecond, UTC: true},
	{Kind: Integer, Bits: 8, Unsigned: true}, {Kind: Integer, Bits: 16, Unsigned: true},
	{Kind: Integer, Bits: 32, Unsigned: true}, {Kind: Integer, Bits: 64, Unsigned: true},
	{Kind: Integer, Bits: 8}, {Kind: Integer, Bits: 16}, {Kind: Integer, Bits: 32}, {Kind: Integer, Bits: 64},
	{Kind: JSON}, {Kind: BSON}, {Kind: Interval},
}

func convertedType(number int) Logical {
	if number < 0 || number >= len(convertedTypes) {
		return Logical{Kind: Other}
	}
	return convertedTypes[number]
}

func (t *thrift) logical() (l Logical) {
	for member := range t.fields() {
		if l.Kind = Kind(member); l.Kind <= None || l.Kind > Other {
			l.Kind = Other
		}
		for id := range t.fields() {
			switch {
			case l.Kind == Decimal && id == 1:
				l.Scale = t.int()
			case l.Kind == Decimal && id == 2:
				l.Precision = t.int()
			case l.Kind == Timestamp && id == 1:
				l.UTC = t.bool()
			case (l.Kind == Time || l.Kind == Timestamp) && id == 2:
				// Both Parquet and Arrow number milli-, micro- and nanoseconds from 1.
				if unit := t.variant(); unit >= 1 && unit <= 3 {
					l.Unit = arrow.TimeUnit(unit)
				}
			case l.Kind == Integer && id == 1:
				l.Bits = t.int()
			case l.Kind == Integer && id == 2:
				l.Unsigned = !t.bool()
			}
		}
	}
	return l
}
