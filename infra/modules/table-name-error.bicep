// Fails unless its parameter is empty. Bicep 0.29 has no fail(), so the parameter's name is the error message.

@allowed([''])
#disable-next-line no-unused-params
param invalidOrDuplicateTableNames string
