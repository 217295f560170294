package storage

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"net/url"
	"regexp"
	"strings"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/policy"
	"github.com/Azure/azure-sdk-for-go/sdk/azidentity"
	azblob "github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/blob"
	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/container"
	"gocloud.dev/blob/azureblob"

	"github.com/lanceflow/lanceflow/internal/foundation/failure"
)

var (
	azureAccount      = setting{"AZURE_STORAGE_ACCOUNT_NAME", "AZURE_STORAGE_ACCOUNT"}
	azureKey          = setting{"AZURE_STORAGE_ACCOUNT_KEY", "AZURE_STORAGE_ACCESS_KEY", "AZURE_STORAGE_MASTER_KEY", "AZURE_STORAGE_KEY"}
	azureSAS          = setting{"AZURE_STORAGE_SAS_KEY", "AZURE_STORAGE_SAS_TOKEN"}
	azureToken        = setting{"AZURE_STORAGE_TOKEN"}
	azureConnection   = setting{"AZURE_STORAGE_CONNECTION_STRING"}
	azureEndpoint     = setting{"AZURE_STORAGE_ENDPOINT", "AZURE_ENDPOINT"}
	azureAnonymous    = setting{"AZURE_SKIP_SIGNATURE"}
	azureTenant       = setting{"AZURE_STORAGE_TENANT_ID", "AZURE_TENANT_ID", "AZURE_STORAGE_AUTHORITY_ID", "AZURE_AUTHORITY_ID"}
	azureClientID     = setting{"AZURE_STORAGE_CLIENT_ID", "AZURE_CLIENT_ID"}
	azureClientSecret = setting{"AZURE_STORAGE_CLIENT_SECRET", "AZURE_CLIENT_SECRET"}
	azureEmulator     = setting{"AZURE_STORAGE_USE_EMULATOR"}

	azureSettings = []setting{
		azureAccount, azureKey, azureSAS, azureToken, azureConnection, azureEndpoint, azureAnonymous, azureTenant, azureClientID, azureClientSecret,
	}
)

const (
	azureDomain = ".blob.core.windows.net"
	// azureFolderKey is the metadata of the empty object that Azure Data Lake shows for a folder.
	azureFolderKey = "hdi_isfolder"
)

func dialAzure(ctx context.Context, name string, s settings) (*connection, error) {
	client, err := azureClient(name, s)
	if err != nil {
		return nil, failure.Invalid.Wrap(err)
	}
	opened, err := azureblob.OpenBucket(ctx, client, nil)
	if err != nil {
		return nil, err
	}
	address, err := url.Parse(client.URL())
	if err != nil {
		return nil, failure.Invalid.Errorf("the Azure account or endpoint does not make a valid URL")
	}
	return newConnection(opened, azureUploader{client}, !strings.HasSuffix(address.Host, azureDomain)), nil
}

func azureClient(name string, s settings) (*container.Client, error) {
	retries, err := s.maxRetries()
	if err != nil {
		return nil, err
	}
	options := &container.ClientOptions{ClientOptions: azcore.ClientOptions{
		Transport:       &http.Client{Transport: newTransport()},
		PerCallPolicies: []policy.Policy{literalNames{}},
		// To this SDK, zero retries means its default and a negative number means none.
		Retry: policy.RetryOptions{MaxRetries: int32(cmp.Or(retries, -1)), RetryDelay: firstBackoff, MaxRetryDelay: maxBackoff},
	}}
	endpoint, err := s.endpoint(azureEndpoint)
	if err != nil {
		return nil, err
	}
	account, key, sas, token := s.get(azureAccount), s.get(azureKey), s.get(azureSAS), s.get(azureToken)
	switch connection := s.get(azureConnection); {
	case endpoint == "" && s.enabled(azureEmulator):
		return nil, errors.New("AZURE_STORAGE_USE_EMULATOR is not supported: give the emulator's AZURE_STORAGE_ENDPOINT, account and key")
	case connection != "" && key == "" && sas == "" && token == "":
		client, err := container.NewClientFromConnectionString(connection, name, options)
		if err != nil {
			return nil, errors.New("AZURE_STORAGE_CONNECTION_STRING is not a valid connection string")
		}
		return client, nil
	case account == "":
		return nil, errors.New("no Azure storage account: set AZURE_STORAGE_ACCOUNT_NAME")
	}
	address := cmp.Or(endpoint, "https://"+account+azureDomain) + "/" + name
	switch {
	case s.enabled(azureAnonymous):
		return container.NewClientWithNoCredential(address, options)
	case token != "":
		options.InsecureAllowCredentialWithHTTP = s.enabled(allowHTTP)
		return container.NewClient(address, staticToken(token), options)
	case key != "":
		credential, err := container.NewSharedKeyCredential(account, key)
		if err != nil {
			return nil, errors.New("the Azure storage account's key is not valid base64")
		}
		return container.NewClientWithSharedKeyCredential(address, credential, options)
	case sas != "":
		return container.NewClientWithNoCredential(address+"?"+strings.TrimPrefix(sas, "?"), options)
	}
	var identity azcore.TokenCredential
	if secret := s.get(azureClientSecret); secret != "" {
		identity, err = azidentity.NewClientSecretCredential(s.get(azureTenant), s.get(azureClientID), secret, nil)
	} else {
		identity, err = azidentity.NewDefaultAzureCredential(nil)
	}
	if err != nil {
		return nil, err
	}
	return container.NewClient(address, identity, options)
}

// staticToken is a bearer token that someone else has obtained, and that cannot be renewed.
type staticToken string

func (t staticToken) GetToken(context.Context, policy.TokenRequestOptions) (azcore.AccessToken, error) {
	return azcore.AccessToken{Token: string(t), ExpiresOn: time.Now().Add(24 * time.Hour)}, nil
}

func askForAzureMetadata(as func(any) bool) error {
	if options := (*container.ListBlobsHierarchyOptions)(nil); as(&options) {
		options.Include.Metadata = true
	}
	return nil
}

func isAzureFolder(as func(any) bool) bool {
	var listed container.BlobItem
	if !as(&listed) {
		return false
	}
	for key, value := range listed.Metadata {
		if strings.EqualFold(key, azureFolderKey) && value != nil && strings.EqualFold(*value, "true") {
			return true
		}
	}
	return false
}

// literalNames undoes gocloud's private escaping of characters such as % and #, under which
// we would not find a Hive partition that another tool wrote. No key of ours holds "__0x" itself.
type literalNames struct{}

var gocloudEscape = regexp.MustCompile(`__0x([0-9a-f]{2})__`)

func (literalNames) Do(request *policy.Request) (*http.Response, error) {
	u := request.Raw().URL
	if escaped := u.EscapedPath(); strings.Contains(escaped, "__0x") {
		u.RawPath = gocloudEscape.ReplaceAllString(escaped, "%$1")
		var err error
		if u.Path, err = url.PathUnescape(u.RawPath); err != nil {
			return nil, err
		}
	}
	u.RawQuery = gocloudEscape.ReplaceAllString(u.RawQuery, "%$1")
	return request.Next()
}

func azureReply(err error) (reply, bool) {
	if response, ok := errors.AsType[*azcore.ResponseError](err); ok {
		return reply{status: response.StatusCode, code: response.ErrorCode}, true
	}
	// gocloud takes this text for "not found", even when it is the sign-in service that cannot be resolved.
	return reply{}, strings.Contains(err.Error(), "no such host")
}

func azureVersion(as func(any) bool) string {
	var etag *azcore.ETag
	if listed := (container.BlobItem{}); as(&listed) && listed.Properties != nil {
		etag = listed.Properties.ETag
	} else if got := (azblob.DownloadStreamResponse{}); as(&got) {
		etag = got.ETag
	} else if properties := (azblob.GetPropertiesResponse{}); as(&properties) {
		etag = properties.ETag
	}
	if etag == nil {
		return ""
	}
	return string(*etag)
}
