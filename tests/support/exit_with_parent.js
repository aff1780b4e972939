// Exits the emulator when its standard input closes, so that a killed test run leaves no orphan process.
process.stdin.on("end", () => process.exit()).resume();
