"""HTTP to a model server through the vendor's SDK. It knows no API's requests or replies."""
