package storage

import "github.com/lanceflow/lanceflow/internal/location"

// Join is [location.Join].
func Join(uri string, elems ...string) string { return location.Join(uri, elems...) }

// Split is [location.Split].
func Split(uri string) (dir, name string) { return location.Split(uri) }
