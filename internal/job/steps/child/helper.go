package child

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"

	"github.com/lanceflow/lanceflow/python"
)

// privateFolder serves a user without a cache folder, as in a container. Others must not be able to put a module there.
var privateFolder = sync.OnceValues(func() (string, error) { return os.MkdirTemp("", "lanceflow-python-") })

// pythonPath adds the helper's folder to PYTHONPATH. Python looks beside the script first, so a copy there still wins.
func pythonPath() (string, error) {
	folder, err := os.UserCacheDir()
	if err == nil {
		// Workers of different releases may share the cache.
		folder = filepath.Join(folder, "lanceflow", fmt.Sprintf("python-%.8x", sha256.Sum256([]byte(python.Helper))))
		err = placeHelper(folder)
	}
	if err != nil {
		if folder, err = privateFolder(); err == nil {
			err = placeHelper(folder)
		}
	}
	if err != nil {
		return "", err
	}
	if own := os.Getenv("PYTHONPATH"); own != "" {
		folder = own + string(filepath.ListSeparator) + folder
	}
	return folder, nil
}

// placeHelper is called for each process, since a cache may be cleared at any time.
func placeHelper(folder string) error {
	path := filepath.Join(folder, "lanceflow_transform.py")
	if found, err := os.ReadFile(path); err == nil && string(found) == python.Helper {
		return nil
	}
	if err := os.MkdirAll(folder, 0o700); err != nil {
		return err
	}
	file, err := os.CreateTemp(folder, "new-")
	if err != nil {
		return err
	}
	defer os.Remove(file.Name())
	_, err = file.WriteString(python.Helper)
	if err = errors.Join(err, file.Close()); err != nil {
		return err
	}
	return os.Rename(file.Name(), path)
}
