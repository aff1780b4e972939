"""The programs that Twin Mapper is compared with. Each is standalone, and uses its library as an expert would."""
