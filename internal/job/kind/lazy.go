package kind

import "sync"

// Lazy is a value that a plan loads once, for all its units in this process. A failure is not kept.
type Lazy[T any] struct {
	mu     sync.Mutex
	value  T
	loaded bool
}

// Get returns the value.
func (l *Lazy[T]) Get(load func() (T, error)) (_ T, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.loaded {
		l.value, err = load()
		l.loaded = err == nil
	}
	return l.value, err
}

// Set gives it a value that is at hand.
func (l *Lazy[T]) Set(value T) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.value, l.loaded = value, true
}
